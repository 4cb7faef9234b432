"""Where to connect, and as whom. This is the only place that sees a credential."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc

from spanner_sink.errors import ConfigurationError

_SCOPE = "https://www.googleapis.com/auth/spanner."
_DATABASE = re.compile(r"projects/[\w.:-]+/instances/[\w-]+/databases/[\w-]+", re.ASCII)
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}", re.ASCII)
_TOKEN_TIMEOUT = 15  # Seconds. Every call waits while a token is fetched.
_DEFAULT_UNIVERSE = "googleapis.com"
DEFAULT_ENDPOINT = f"spanner.{_DEFAULT_UNIVERSE}:443"

Authorize = Callable[[list[tuple[str, str]]], tuple[str, str] | None]
"""Adds a token to the headers, or returns the status code and message to fail the call with."""


@dataclass(frozen=True)
class Connection:
    database: str
    endpoint: str = DEFAULT_ENDPOINT
    emulator_endpoint: str | None = None
    key_file: str | os.PathLike[str] | None = None
    credentials: Any = field(default=None, repr=False)
    database_role: str | None = None
    universe_domain: str | None = None

    def __post_init__(self) -> None:
        if not _DATABASE.fullmatch(self.database):
            raise ConfigurationError(
                "database must be projects/PROJECT/instances/INSTANCE/databases/DATABASE, "
                f"not {self.database!r:.200}"
            )
        if self.key_file is not None and self.credentials is not None:
            raise ConfigurationError("Give credentials or service_account_key_file, not both")
        if not re.fullmatch(r"\w{1,128}", self.database_role or "none", re.ASCII):
            raise ConfigurationError(
                f"Not the name of a database role: {self.database_role!r:.200}"
            )
        if not re.fullmatch(r"[\w.-]+", self.universe_domain or "none", re.ASCII):
            raise ConfigurationError(f"Not a universe domain: {self.universe_domain!r:.200}")
        _address("endpoint", self.endpoint)
        if self.emulator_endpoint is not None:
            _address("emulator_endpoint", self.emulator_endpoint)

    def __getstate__(self) -> dict[str, Any]:
        if self.credentials is not None:
            raise ConfigurationError(
                "A credentials object is never pickled; give service_account_key_file, or rely "
                "on application default credentials where the writer runs"
            )
        return self.__dict__

    @property
    def _emulator(self) -> str | None:
        given = self.emulator_endpoint or os.environ.get("SPANNER_EMULATOR_HOST")
        return _address("SPANNER_EMULATOR_HOST", given) if given else None

    @property
    def target(self) -> str:
        """The service's address: the endpoint if one was given, or else that of the universe."""
        if self.endpoint == DEFAULT_ENDPOINT and self.universe_domain:
            return f"spanner.{self.universe_domain}:443"
        return self.endpoint

    def open(
        self, options: Sequence[tuple[str, Any]], count: int, *, admin: bool
    ) -> tuple[list[Any], Authorize | None]:
        """Channels, and what authorizes calls on them. Plaintext ones get no credential."""
        if emulator := self._emulator:
            options = [*options, ("grpc.enable_http_proxy", 0)]
            return [grpc.insecure_channel(emulator, options) for _ in range(count)], None
        authorize, tls = self._authorizer(admin), grpc.ssl_channel_credentials()
        return [grpc.secure_channel(self.target, tls, options) for _ in range(count)], authorize

    def _authorizer(self, admin: bool) -> Authorize:
        # Imported here because they are slow to load, and an emulator needs none of them.
        from google.auth import exceptions
        from google.auth.credentials import with_scopes_if_required
        from google.auth.transport.requests import Request

        scopes = [f"{_SCOPE}admin"] * admin + [f"{_SCOPE}data"]
        credentials = with_scopes_if_required(self._credentials(scopes), scopes)
        if self.universe_domain or self.endpoint == DEFAULT_ENDPOINT:
            self._check_universe(credentials)
        request, url, lock = (
            partial(Request(), timeout=_TOKEN_TIMEOUT),
            f"https://{self.target}/",
            threading.Lock(),
        )

        # gRPC's credential plugin would do this too, but on a new thread for every call.
        def authorize(headers: list[tuple[str, str]]) -> tuple[str, str] | None:
            added: dict[str, str] = {}
            try:
                with lock:
                    credentials.before_request(request, "POST", url, added)
            except exceptions.GoogleAuthError as error:
                passing = error.retryable or isinstance(error, exceptions.TransportError)
                # The error's own text may quote the token endpoint's reply.
                message = f"could not get an access token ({type(error).__name__})"
                return "UNAVAILABLE" if passing else "UNAUTHENTICATED", message
            headers.extend((name.lower(), value) for name, value in added.items())
            return None

        return authorize

    def _check_universe(self, credentials: Any) -> None:
        """A token is never sent to a universe other than its own."""
        ours = self.universe_domain or _DEFAULT_UNIVERSE
        if (theirs := getattr(credentials, "universe_domain", ours)) != ours:
            raise ConfigurationError(
                f"The credentials belong to the universe {theirs}, not {ours}: set universe_domain"
            )

    def _credentials(self, scopes: Sequence[str]) -> Any:
        import google.auth
        from google.oauth2 import service_account

        if self.credentials is not None:
            return self.credentials
        if self.key_file is None:
            try:
                return google.auth.default(scopes)[0]
            except google.auth.exceptions.DefaultCredentialsError:
                raise ConfigurationError(
                    "No application default credentials: run `gcloud auth application-default "
                    "login`, or give a service account key file or an emulator endpoint"
                ) from None
        try:
            # As in Google's client, the key signs its own tokens and no token server is called.
            key = service_account.Credentials.from_service_account_file(self.key_file)
            return key.with_always_use_jwt_access(True)
        except (OSError, ValueError, AttributeError) as error:
            # Not the path, in case the key itself was given by mistake; nor the file's contents.
            problem = error.strerror if isinstance(error, OSError) else "it is not such a key"
        raise ConfigurationError(f"Cannot read the service account key file: {problem}")


def _address(name: str, value: str) -> str:
    address = value.removeprefix("http://").rstrip("/") if name != "endpoint" else value
    if not _ADDRESS.fullmatch(address):
        raise ConfigurationError(f"{name} must be HOST:PORT, not {value!r:.200}")
    return address
