import pytest
from kubernetes.utils import parse_quantity as reference

from trainshed_operator.api.quantity import parse_quantity

UNITS = [*"numkMGTPE", "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "e3", "E-2"]


def test_it_agrees_with_the_kubernetes_client():
    for text in (f"{number}{unit}" for number in ("0", "16", "1.5", ".25", "-3") for unit in UNITS):
        assert parse_quantity(text) == reference(text), text


@pytest.mark.parametrize("text", ["", "Gi", "16GB", "1 Gi", "4mi", "nan", "inf", "1e99999", None])
def test_it_refuses_all_else(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)
