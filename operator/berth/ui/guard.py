"""Who may ask. The user's credentials are behind the port, which other sites and local users can reach."""

import re
import secrets
from http import HTTPStatus

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from berth.ui.page import POLICY

# Any port, since ssh may forward another.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def failure(status: int, kind: str, message: str) -> web.Response:
    """The page chooses its advice by `kind`."""
    return web.json_response({"kind": kind, "error": message}, status=status)


def guard(token: str) -> Middleware:
    """The token goes in a header, since a browser would send a cookie to every other port too."""
    expected = f"Bearer {token}"

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, given = request.headers.get(hdrs.HOST, ""), request.headers.get(hdrs.AUTHORIZATION, "")
        if not _LOOPBACK_HOST.fullmatch(host):
            return failure(HTTPStatus.FORBIDDEN, "refused", "Host must be 127.0.0.1 or localhost")
        if request.headers.get(hdrs.ORIGIN) not in (None, f"http://{host}"):
            return failure(HTTPStatus.FORBIDDEN, "refused", "Origin must be this page's own")
        if request.path.startswith("/api/") and not (
            given.isascii() and secrets.compare_digest(given, expected)
        ):
            return failure(HTTPStatus.UNAUTHORIZED, "locked", "the token is missing, or is an earlier run's")
        return await handler(request)

    return check


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
