import functools
import json
import re

import jsonschema
import pytest
import yaml

from tests.deploy.tools import CHART, ROOT, attempt, run, wait_until


def render(*flags, release="trainshed", values=None):
    return run(
        "helm", "template", release, CHART, "-f", "-", *flags, stdin=json.dumps(values or {})
    )


def rendered(kind, values=None):
    return [item for item in yaml.safe_load_all(render(values=values)) if item["kind"] == kind]


def operator_container(values=None):
    (deployment,) = rendered("Deployment", values)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


def test_lints():
    run("helm", "lint", "--strict", CHART)


def test_renders_the_same_every_time():
    assert render() == render()


def test_the_api_server_accepts_it_under_restricted_pod_security(namespace):
    run("kubectl", "label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    values = {
        "affinity": {"podAntiAffinity": {}},
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"pool": "system"},
        "podAnnotations": {"a": "1"},
        "podLabels": {"b": "true"},
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists"}],
    }
    apply = ["kubectl", "apply", "--server-side", "--force-conflicts", "--dry-run=server"]
    for release, chosen in [("trainshed", {}), ("r" * 53, values)]:
        manifests = render("--namespace", namespace, release=release, values=chosen)
        accepted = run(*apply, "--warnings-as-errors", "-f", "-", stdin=manifests)
        assert len(accepted.splitlines()) == len(list(yaml.safe_load_all(manifests)))


def test_the_crds_are_the_generated_ones_and_outlive_the_release():
    crds = {crd["metadata"]["name"]: crd for crd in rendered("CustomResourceDefinition")}
    generated = {path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob("crds/*.yaml")}
    assert crds.keys() == generated.keys()
    for name, crd in crds.items():
        assert crd["spec"] == generated[name]["spec"]
        assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert rendered("CustomResourceDefinition", {"crds": {"install": False}}) == []


def test_values_reach_the_operator_as_text(namespace):
    awkward = "$(POD_NAMESPACE) $$ \"quoted\" 'too' #: {{x}}"
    defaults = {"metadata": {"annotations": {"odd": awkward}}}
    container = operator_container({"callbacks": [awkward, "-x"], "podDefaults": defaults})
    # A real kubelet expands the arguments, for a program that prints them.
    echo = {
        "name": "echo",
        "image": container["image"],
        "command": ["python3", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"],
        "args": container["args"],
        "env": container["env"],
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "echo"},
        "spec": {"restartPolicy": "Never", "containers": [echo]},
    }
    kubectl = ["kubectl", "--namespace", namespace]
    run(*kubectl, "create", "-f", "-", stdin=json.dumps(pod))
    run(*kubectl, "wait", "pod/echo", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")

    flags = [flag.split("=", 1) for flag in json.loads(run(*kubectl, "logs", "echo"))]
    assert [value for name, value in flags if name == "--callback"] == [awkward, "-x"]
    assert json.loads(dict(flags)["--pod-defaults"]) == defaults


@pytest.mark.parametrize("path", ["pvc://runs", "s3://b/runs?region=x", "/mnt", "/mnt/runs"])
def test_the_default_storage_reaches_the_operator(path):
    trainer = {"name": "trainer", "volumeMounts": [{"name": "nfs", "mountPath": "/mnt/"}]}
    defaults = {"spec": {"containers": [{"name": "sidecar"}, trainer]}}
    arguments = operator_container({"defaultStorage": path, "podDefaults": defaults})["args"]
    assert f"--default-storage={path}" in arguments


def test_an_image_can_be_pinned_by_digest():
    image = {"repository": "registry.example.com:5000/ml/operator", "tag": "1@sha256:" + "a" * 64}
    assert operator_container({"image": image})["image"] == "{repository}:{tag}".format(**image)


def test_large_numbers_keep_their_digits():
    container = operator_container({"image": {"tag": 20260101}, "startTimeoutSeconds": 2000000})
    assert container["image"].endswith(":20260101")
    assert "--start-timeout=2000000" in container["args"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("gpuResourse=a", "gpuResourse"),
        ("port=80", "port"),
        ("accelerators.H100=x", "H100"),
        ("accelerators.H100.pool=in(a", "pool"),
        ("gpuResource=a b", "gpuResource"),
        ("workerImage.repository=ml/worker:1", "repository"),
        ("image.tag=sha256:abc", "tag"),
        ("resources.limit.memory=1Gi", "limit"),
        ("tolerations={gpu}", "tolerations"),
        ("defaultStorage=runs", "defaultStorage"),
        ("defaultStorage=/mnt/runs", "defaultStorage /mnt/runs is on no volume"),
        ("podDefaults.tolerations[0].operator=Exists", "tolerations"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, named):
    result = attempt("helm", "template", CHART, "--set", setting)
    assert result.returncode != 0
    assert named in result.stderr


def value_paths(values, above=()):
    for key, value in values.items():
        yield (*above, key)
        # What lies under these is Kubernetes' to check.
        if isinstance(value, dict) and key not in ("podSecurityContext", "requests"):
            yield from value_paths(value, (*above, key))


def test_the_schema_refuses_the_wrong_type_for_every_value():
    defaults = (CHART / "values.yaml").read_text()
    schema = jsonschema.Draft7Validator(json.loads((CHART / "values.schema.json").read_text()))
    schema.validate(yaml.safe_load(defaults))
    for *above, key in value_paths(yaml.safe_load(defaults)):
        values = yaml.safe_load(defaults)
        functools.reduce(dict.get, above, values)[key] = [] if key.endswith("PerGpu") else 0.5
        assert not schema.is_valid(values), [*above, key]


def test_the_manual_lists_every_value():
    manual = (ROOT / "docs/reference/chart.md").read_text()
    table = manual.partition("## Chart values")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`(\w+)", " ".join(re.findall(r"(?m)^\| `[^|]*", table))))
    assert listed == set(yaml.safe_load((CHART / "values.yaml").read_text()))


def test_the_only_secret_it_can_read_is_its_own_key(namespace):
    def can(verb, resource, where):
        account = f"system:serviceaccount:{namespace}:{namespace}-trainshed"
        answer = attempt("kubectl", "auth", "can-i", verb, resource, "-n", where, "--as", account)
        return {"yes": True, "no": False}[answer.stdout.strip()]

    rbac = render("-n", namespace, "--show-only", "templates/rbac.yaml", release=namespace)
    run("kubectl", "apply", "-f", "-", stdin=rbac)
    try:
        wait_until(lambda: can("get", "secret/trainshed-master-key", namespace))
        wait_until(lambda: can("create", "secrets", "default"))
        assert not can("get", "secret/trainshed-master-key", "default")
        # A write returns the object, so it is a read too.
        for verb in ("get", "list", "watch", "patch", "update", "delete"):
            assert not can(verb, "secrets", "default")
            assert not can(verb, "secrets", namespace)
    finally:
        run("kubectl", "delete", "-f", "-", stdin=rbac)


@pytest.mark.parametrize(
    ("rbac", "granted"),
    [
        ({}, True),
        ({"readNodes": False}, False),
        ({"readNodes": False, "readClusterRuntimes": True}, True),
        ({"readClusterRuntimes": False}, False),
    ],
)
def test_with_listed_namespaces_the_right_to_cluster_runtimes_is_a_choice(rbac, granted):
    values = {"namespaces": ["team"], "rbac": rbac | {"userRoles": False}}
    assert ("clustertrainruntimes" in str(rendered("ClusterRole", values))) is granted
    assert "'trainruntimes'" in str(rendered("Role", values))
