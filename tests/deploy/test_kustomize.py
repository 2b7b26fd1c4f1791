import yaml

from tests.deploy.tools import CHART, ROOT, run

KUSTOMIZE = ROOT / "deploy/kustomize"


def by_name(manifests):
    objects = yaml.safe_load_all(manifests.replace("app.kubernetes.io/managed-by: Helm", ""))
    return {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects}


def test_it_installs_what_the_chart_does():
    built = by_name(run("kubectl", "kustomize", KUSTOMIZE))
    rendered = by_name(run("helm", "template", "trainshed", CHART, "-n", "trainshed-system"))

    del built["Namespace", None, "trainshed-system"]
    for crd in [key for key in rendered if key[0] == "CustomResourceDefinition"]:
        assert "Delete=false" in str(built[crd]["metadata"]["annotations"])
        del built[crd]["metadata"], rendered[crd]["metadata"]  # each tool keeps it in its own way
    assert built == rendered, "run `make generate`"
