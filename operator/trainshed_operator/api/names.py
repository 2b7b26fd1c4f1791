"""The names that trainshed gives to things in a cluster."""

GROUP = "trainshed.dev"
VERSION = "v1alpha1"
KIND = "TrainJob"
PLURAL = "trainjobs"
SHORT_NAME = "tj"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_NAME_LABEL = f"{GROUP}/job-name"
JOB_UID_LABEL = f"{GROUP}/job-uid"  # tells a job's pods from those of a deleted namesake
GROUP_LABEL = f"{GROUP}/group"  # changes whenever all pods are replaced
AGENT_LABEL = f"{GROUP}/agent"  # on the ConfigMap that holds one version of the agent
STORAGE_REQUEST_LABEL = f"{GROUP}/storage-request"  # on a TrainJob that only asks for a storage pod
RUNTIME_ANNOTATION = f"{GROUP}/runtime"  # on such a request: the status.runtime of its job
STORAGE_POD_LABEL = f"{GROUP}/storage-pod"  # a hash of that request
PROBE_LABEL = f"{GROUP}/probe"  # on the TrainJobs of `trainshed doctor`
SLOT_LABEL = f"{GROUP}/slot"
SPARE_SLOT = "spare"  # its value on a pod that has none
GROUPS_ANNOTATION = f"{GROUP}/scheduling-groups"  # as in kueue=NAME,volcano=NAME
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

TRAINER_CONTAINER = "trainer"
AGENT_PORT_NAME = "trainshed"
