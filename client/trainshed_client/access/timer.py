"""A batch Job that runs nothing and soon expires. Kubernetes then deletes all that it owns."""

from trainshed_client.kube.api import Body


def spec(life_s: int) -> Body:
    never_run = {"restartPolicy": "Never", "containers": [{"name": "none", "image": "none"}]}
    return {"completions": 0, "ttlSecondsAfterFinished": life_s, "template": {"spec": never_run}}
