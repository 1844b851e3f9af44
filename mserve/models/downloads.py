"""Fetches an archive over HTTP, asking permission at every redirect."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import aiohttp
from yarl import URL

from mserve.errors import DownloadFailed

_MAX_REDIRECTS = 10
_STALL_S = 60
_CHUNK_BYTES = 1 << 20


async def download(url: str, target: Path, permit: Callable[[str], None], max_bytes: int) -> None:
    """`permit` raises for a URL that must not be fetched. `target` appears whole or not at all."""
    partial = target.with_name(f".{target.name}.{id(asyncio.current_task())}")
    timeout = aiohttp.ClientTimeout(connect=_STALL_S, sock_read=_STALL_S)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True, auto_decompress=False) as client,
            await _follow(client, url, permit) as response,
        ):
            await _save(response, partial, max_bytes)
        partial.replace(target)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        reason = str(error) or f"nothing arrived for {_STALL_S} s"
        raise DownloadFailed(f"Failed to download archive from: {url} ({reason})") from error
    finally:
        partial.unlink(missing_ok=True)


async def _follow(
    client: aiohttp.ClientSession, url: str, permit: Callable[[str], None]
) -> aiohttp.ClientResponse:
    # Sent exactly as it is written, since a signature may cover it.
    location = URL(url.replace(" ", "%20"), encoded=True)
    for _ in range(_MAX_REDIRECTS):
        plain = {"Accept-Encoding": "identity"}
        response = await client.get(location, allow_redirects=False, headers=plain)
        if response.status == 200:
            return response
        response.close()
        if response.status not in (301, 302, 303, 307, 308) or "Location" not in response.headers:
            raise ValueError(f"the server answered {response.status} {response.reason}")
        location = location.join(URL(response.headers["Location"], encoded=True))
        permit(str(location))
    raise ValueError(f"it redirects more than {_MAX_REDIRECTS} times")


async def _save(response: aiohttp.ClientResponse, path: Path, max_bytes: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
            if max(file.tell() + len(chunk), response.content_length or 0) > max_bytes:
                raise ValueError(f"it is larger than max_archive_size, {max_bytes:,} bytes")
            await asyncio.to_thread(file.write, chunk)
