"""Turns a context into the `kubernetes` package's client, with its credentials and its proxy."""

import contextlib
import dataclasses
import urllib.parse
import urllib.request
from typing import Any

import certifi
import urllib3
from kubernetes import client, config

from trainshed_client.errors import ClusterError
from trainshed_client.kube import exec_plugin
from trainshed_client.kube.config import Entry, Target

_OWN_CREDENTIALS = {
    "token",
    "tokenFile",
    "username",
    "client-certificate",
    "client-certificate-data",
}
_LOOPBACK = "localhost,127.0.0.0/8,::1"


@dataclasses.dataclass(frozen=True, repr=False)
class Session:
    """It is used until the server refuses it, which is how any kind of credential expires."""

    client: Any  # an ApiClient
    headers: list[tuple[str, str]]


def log_in(target: Target, *, renew: bool = False) -> Session:
    try:
        settings = _load(target.cluster | {"server": target.server}, _user(target, renew))
        settings.retries, settings.keep_alive = False, True  # a stream may be silent for long
        if not settings.verify_ssl:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        _choose_proxy(settings, target)
        headers = [*_authorization(settings), *_impersonation(target.user)]
        return Session(client.ApiClient(settings), headers)
    except (config.ConfigException, OSError, ValueError, KeyError, TypeError) as error:
        raise ClusterError(f"cannot load the kubeconfig's credentials: {error}") from None


def _load(cluster: Entry, user: Entry) -> Any:
    document = {
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    settings = client.Configuration()
    config.load_kube_config_from_dict(document, "it", settings)
    return settings


def _user(target: Target, renew: bool) -> Entry:
    user = dict(target.user)
    plugin, provider = user.pop("exec", None), user.pop("auth-provider", None)
    if provider:
        stored = provider.get("config") or {}
        if renew and provider.get("name") == "oidc":
            # Whatever fails, the server's refusal of the old token then says to log in again.
            with contextlib.suppress(Exception):
                stored = _renew_oidc(target)
        user.setdefault("token", stored.get("id-token") or stored.get("access-token"))
    elif plugin and not user.keys() & _OWN_CREDENTIALS:
        user |= exec_plugin.user(plugin, target.cluster)
    if "tokenFile" in user or not user.get("token"):  # the library prefers even an empty token
        user.pop("token", None)
    return user


def _renew_oidc(target: Target) -> Entry:
    """From the file as it is now and back into it, since a refresh token may work only once."""
    file = config.kube_config.KubeConfigMerger(target.user_file)
    user = file.config["users"].get_with_name(target.user_name)["user"]
    stored: Entry = user["auth-provider"]["config"].value
    # With no authority named, the library would not check the issuer's certificate at all.
    renewed = {"idp-certificate-authority": certifi.where(), "client-secret": ""} | stored
    _load({"server": target.server}, {"auth-provider": {"name": "oidc", "config": renewed}})
    stored |= {key: renewed[key] for key in ("id-token", "refresh-token") if key in renewed}
    file.save_changes()
    return stored


def _choose_proxy(settings: Any, target: Target) -> None:
    """As in kubectl: the cluster's own, or else HTTPS_PROXY, but never that for this machine."""
    variables = urllib.request.getproxies_environment()
    if chosen := target.cluster.get("proxy-url"):
        settings.no_proxy = "invalid"  # no host; if it were empty, $NO_PROXY would count
    else:
        settings.no_proxy = f"{_LOOPBACK},{variables.get('no', '')}".replace("*.", ".")
        if not client.rest.should_bypass_proxies(target.server, settings.no_proxy):
            chosen = variables.get(target.server.partition(":")[0])
    settings.proxy = None
    if not chosen:
        return
    try:
        proxy = urllib3.util.parse_url(chosen if "://" in chosen else f"http://{chosen}")
    except ValueError:  # its text would quote the password
        raise ClusterError(f"the proxy for {target.server} is not a valid URL") from None
    if proxy.scheme not in ("http", "https"):
        raise ClusterError(f"cannot use a {proxy.scheme} proxy: only HTTP ones work")
    port = proxy.port or (443 if proxy.scheme == "https" else 80)
    settings.proxy = f"{proxy.scheme}://{proxy.host}:{port}"
    password = urllib.parse.unquote(proxy.auth or "") or None
    settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=password)


def _authorization(settings: Any) -> list[tuple[str, str]]:
    words = settings.api_key.get("BearerToken", "").split()  # a file may end in a newline
    if words and (len(words) != 2 or not words[1].isascii()):
        raise ValueError("the token is not one word of ASCII")
    return [("authorization", " ".join(words))] if words else []


def _impersonation(user: Entry) -> list[tuple[str, str]]:
    """The library ignores these fields, and would act with all the rights of the user itself."""
    fields = (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid"))
    headers = [(header, str(user[field])) for field, header in fields if field in user]
    for key, values in dict(user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{urllib.parse.quote(key, safe='')}", v) for v in values]
    return headers + [("Impersonate-Group", group) for group in user.get("as-groups") or []]
