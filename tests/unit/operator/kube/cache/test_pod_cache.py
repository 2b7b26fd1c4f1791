from trainshed_operator.kube.cache.pod_cache import PodCache


def pod(version, node=None, namespace="team", owner="job"):
    metadata = {
        "name": "p",
        "namespace": namespace,
        "uid": "u",
        "resourceVersion": str(version),
        "creationTimestamp": "2030-01-01T00:00:00Z",
        "labels": {"trainshed.dev/job-uid": "job"},
        "ownerReferences": [{"uid": owner}],
    }
    return {"metadata": metadata, "spec": {"containers": [], "nodeName": node}}


def test_a_late_word_does_not_undo_a_newer_one():
    cache = PodCache()
    assert cache.note(pod(10, "node")) == "job"
    assert cache.note(pod(9)) is None
    assert cache.of_job("team", "job")["p"].node == "node"


def test_a_late_create_response_does_not_revive_a_deleted_pod():
    cache = PodCache()
    cache.note(pod(10), gone=True)
    cache.note(pod(9))
    assert cache.of_job("team", "job")["p"].loss.reason == "PodDeleted"
    cache.drop_tombstones("team", "job", keep=())
    assert cache.of_job("team", "job") == {}


def test_a_list_buries_only_pods_that_are_older_than_it():
    cache = PodCache()
    cache.note(pod(10))
    assert cache.keep_only([], "9") == cache.keep_only([pod(10)], "11") == set()
    assert cache.keep_only([], "11") == {"job"}
    assert cache.of_job("team", "job")["p"].loss


def test_a_copied_label_does_not_make_a_pod_ours():
    cache = PodCache()
    cache.note(pod(10, namespace="other"))
    cache.note(pod(10, owner="someone else"))
    assert cache.of_job("team", "job") == {}


def test_a_list_of_one_namespace_buries_no_pod_of_another():
    cache = PodCache()
    cache.note(pod(10))
    assert cache.keep_only([], "11", "other") == set()


def test_a_list_shows_which_of_our_pods_have_changed_unheard():
    cache = PodCache()
    assert cache.find_stale([pod(10, owner="someone else")]) == {}
    assert cache.find_stale([pod(10)]) == {("team", "job"): {"p"}}
    cache.note(pod(10))
    assert cache.find_stale([pod(10)]) == {}
    assert cache.find_stale([pod(11)]) == {("team", "job"): {"p"}}
