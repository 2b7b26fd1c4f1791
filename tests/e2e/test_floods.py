"""Many jobs at once."""

from tests.e2e.cluster import JOBS, Job, wait_until

FLOOD = 100
GATED = {"spec": {"schedulingGates": [{"name": "test/hold"}]}}  # so that only the chosen pods run
NAMES_ITSELF = """
import os, probe

def main():
    probe.note("{name}-" + os.environ["TRAINSHED_POD_NAME"], os.listdir("/trainshed/job"))
    probe.wait("finish")
"""


def config_maps_of(pod):
    """The agent's and the job's."""
    (volume,) = (each for each in pod["spec"]["volumes"] if each["name"] == "trainshed-job")
    return tuple(source["configMap"]["name"] for source in volume["projected"]["sources"])


def run_its_pod(job):
    """Returns the pod, once it has run this job's own code and seen no other's."""
    (pod,) = wait_until(job.pods)
    name, namespace = pod["metadata"]["name"], job.namespace
    job.api.call("PATCH", f"{namespace.core}/pods/{name}", {"spec": {"schedulingGates": None}})
    assert len([f for f in namespace.note(f"{job.name}-{name}") if not f.startswith("..")]) == 2
    return pod


def test_jobs_of_a_flood_share_the_agent_which_goes_with_the_last(api, operator, namespace):
    def listed(plural):
        return api.call("GET", f"{namespace.core}/{plural}")["items"]

    def ours():
        return {each["metadata"]["name"] for each in listed("configmaps")} - {"kube-root-ca.crt"}

    operator.stop()
    for name in (f"job-{number}" for number in range(FLOOD)):
        manifest = namespace.manifest(name, code=NAMES_ITSELF.format(name=name), podTemplate=GATED)
        api.call("POST", f"{JOBS}/namespaces/{namespace.name}/trainjobs", manifest)
    operator.start()
    wait_until(lambda: len(listed("pods")) == FLOOD)
    agents, documents = map(set, zip(*map(config_maps_of, listed("pods")), strict=True))
    assert (len(agents), len(documents), ours()) == (1, FLOOD, agents | documents)
    first, last = Job(namespace, "job-0"), Job(namespace, f"job-{FLOOD - 1}")
    run_its_pod(first)
    running = run_its_pod(last)
    last.wait(state="Running")

    operator.kill()
    for name in (f"job-{number}" for number in range(FLOOD)):
        if name != last.name:
            api.call("DELETE", Job(namespace, name).path)
    wait_until(lambda: ours() == set(config_maps_of(running)))
    operator.start()
    last.edit(scalingConfig={"sparePods": 1})
    wait_until(lambda: len(last.pods()) == 2)
    assert [config_maps_of(pod) for pod in last.pods()] == [config_maps_of(running)] * 2
    assert running["metadata"]["name"] in last.pod_names()

    api.call("DELETE", last.path)
    wait_until(lambda: not ours(), ours)


def test_a_full_quota_of_config_maps_does_not_refuse_the_agent_that_exists(operator, namespace):
    def used():
        quota = namespace.api.call("GET", f"{namespace.core}/resourcequotas/few")
        return quota["status"].get("used", {}).get("configmaps")

    namespace.create("resourcequotas", "few", spec={"hard": {"configmaps": "4"}})
    wait_until(lambda: used() == "1")  # the cluster's certificate
    for name in ("first", "last"):
        operator.start()
        operator.restart()  # so that it does not remember the agent's
        job = namespace.submit(name, podTemplate=GATED)
        wait_until(job.pods, job.describe)
    assert used() == "4"
