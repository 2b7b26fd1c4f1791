"""The operator's credentials, from which every connection to the API server is made."""

import contextlib
import os
import pathlib
import ssl
from typing import Any

import aiohttp
from kubernetes.aio import client as kubernetes_client
from kubernetes.aio import config as kubernetes_config

SERVICE_ACCOUNT_DIR = pathlib.Path("/var/run/secrets/kubernetes.io/serviceaccount")


def in_cluster() -> bool:
    return "KUBECONFIG" not in os.environ and (SERVICE_ACCOUNT_DIR / "token").exists()


class Login:
    def __init__(self) -> None:
        self.configuration = kubernetes_client.Configuration()
        self._context: ssl.SSLContext | None = None
        self._read_from: object = None
        login = self

        class Request(aiohttp.ClientRequest):
            def __init__(self, *args: Any, **options: Any) -> None:
                options["ssl"] = login._current_context()
                options["server_hostname"] = login.configuration.tls_server_name
                super().__init__(*args, **options)

        # A proxy comes from the kubeconfig. Reading the environment costs 2 ms a call.
        self._session_options: dict[str, Any] = {"request_class": Request, "trust_env": False}
        self.configuration.client_session_kwargs = self._session_options

    async def load(self) -> None:
        if in_cluster():
            kubernetes_config.load_incluster_config(client_configuration=self.configuration)
        else:
            await kubernetes_config.load_kube_config(
                client_configuration=self.configuration, persist_config=False
            )

    async def open_session(self, headers: dict[str, str], **options: Any) -> aiohttp.ClientSession:
        """For requests that another library makes. Its token is that of this moment."""
        tokens = (await self.configuration.auth_settings()).values()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=headers | {token["key"]: token["value"] for token in tokens if token["value"]},
            proxy=self.configuration.proxy,
            **self._session_options | options,
        )

    def _current_context(self) -> ssl.SSLContext:
        """A new one once a file has changed. aiohttp reuses no connection of another context."""
        settings = self.configuration
        # In the midst of a rotation a file may be missing, or the key be the last certificate's.
        with contextlib.suppress(*(OSError,) if self._context else ()):
            paths = filter(None, (settings.ssl_ca_cert, settings.cert_file, settings.key_file))
            versions = [(path, os.stat(path).st_mtime_ns) for path in paths]
            if versions != self._read_from:
                self._context = kubernetes_client.rest.RESTClientObject(settings).ssl_context
                self._read_from = versions
        assert self._context
        return self._context
