"""Adding the credentials of a request's own origin."""

from collections.abc import Mapping

from msgspec.structs import replace

from faviconcrawl.http import resources
from faviconcrawl.http.credentials import Credential
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send


class AuthMiddleware:
    """Until the server has accepted a login, one request tries it at a time, so that a wrong
    password locks no account. Nothing below this middleware needs that lock."""

    def __init__(self, send: Send, credentials: Mapping[str, Credential]) -> None:
        self._send, self._credentials = send, credentials

    async def send(self, request: FetchRequest) -> FetchResponse:
        credential = self._credentials.get(request.parts.origin)
        if credential and credential.is_accepted is None:
            await request.visit.wait_blocked(credential.lock.acquire())
            try:
                if credential.is_accepted is None:
                    response = await self._send(_add_credential(request, credential))
                    # robots.txt is often served apart from the login, so it proves nothing.
                    is_conclusive = response.status == 401 or response.ok
                    if is_conclusive and request.resource is not resources.ROBOTS:
                        credential.is_accepted = response.ok
                    return response
            finally:
                credential.lock.release()
        if credential and credential.is_accepted:
            request = _add_credential(request, credential)
        return await self._send(request)


def _add_credential(request: FetchRequest, credential: Credential) -> FetchRequest:
    return replace(request, headers=request.headers | credential.headers, has_credentials=True)
