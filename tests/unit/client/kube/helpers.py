import json


def write(path, server, **fields):
    document = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "one",
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document | fields))
    return str(path)


def listed(*items):
    return 200, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items})
