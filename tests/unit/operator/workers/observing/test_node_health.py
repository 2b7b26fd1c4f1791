import pytest

from trainshed_operator.workers.observing import node_health

ILL_CONDITIONS = """
    Ready=False Ready=Unknown DiskPressure=True MemoryPressure=True NetworkUnavailable=True
    KernelDeadlock=True ReadonlyFilesystem=True FrequentContainerdRestart=True GpuUnhealthy=True
    FilesystemCorruptionProblem=True AcceleratedHardwareReady=False GPUHealthy=False
    GpuXidError=True GpuMemWatch=True SysLogsXIDError=True nvidia.com/gpu-unhealthy=True
    GPUMissing=True NVLinkStatusInactive=True XIDErrors=True IBLinkFlapping=True GPUECC=True
    GPUClockThrottling=True ReadOnlyRootFileSystem=True XfsShutdown=True ResourceExhausted=True
    CperHardwareErrorFatal=True KernelReady=False NebiusGPUError=True
"""
OTHER_CONDITIONS = """
    Ready=True DiskPressure=False KernelDeadlock=False KernelDeadlock=Unknown GPUHealthy=True
    GPUHealthy=Unknown SysctlChanged=True EtcdIsVoter=False DeprecatedUsingV1Alpha2Cri=True
    VMEventScheduled=True Swap=True UnsupportedEBPFPrograms=True DcgmExporterUnavailable=True
    NTPProblem=True NoKernelDeadlock=True
"""
ILL_TAINTS = """
    node.kubernetes.io/not-ready node.kubernetes.io/disk-pressure node.kubernetes.io/out-of-service
    nvidia.com/gpu=unhealthy example.com/gpu-failure gpu-healthy=false gpu-xid-error=79
    sagemaker.amazonaws.com/node-health-status=Unschedulable
"""
OTHER_TAINTS = """
    node.kubernetes.io/unschedulable ToBeDeletedByClusterAutoscaler=1700000000
    karpenter.sh/disrupted
    DeletionCandidateOfClusterAutoscaler nvidia.com/gpu=present dedicated=health
    node.cilium.io/agent-not-ready health.example.com/team=a workload=fault-tolerant
"""


@pytest.mark.parametrize("text", (ILL_CONDITIONS + OTHER_CONDITIONS).split())
def test_conditions(text):
    kind, status = text.split("=")
    found = node_health.of_node({"status": {"conditions": [{"type": kind, "status": status}]}})
    assert bool(found) == (text in ILL_CONDITIONS.split())


@pytest.mark.parametrize("text", (ILL_TAINTS + OTHER_TAINTS).split())
def test_taints(text):
    def is_ill(effect):
        key, _, value = text.partition("=")
        taint = {"key": key, "value": value, "effect": effect}
        return bool(node_health.of_node({"spec": {"taints": [taint]}}))

    assert (is_ill("NoSchedule"), is_ill("PreferNoSchedule")) == (text in ILL_TAINTS.split(), False)


def test_a_taint_is_named_with_the_value_that_tells_of_the_fault():
    taint = {"key": "nvidia.com/gpu", "value": "unhealthy", "effect": "NoSchedule"}
    [ailment] = node_health.of_node({"spec": {"taints": [taint]}})
    assert ailment.summary == "it has the taint nvidia.com/gpu=unhealthy"
