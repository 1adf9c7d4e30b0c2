"""Serves the demo page, and blocks every other Gradio route."""

import re
import socket
from collections.abc import Awaitable, Callable
from importlib.resources import files

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from lebert.demo.page import build_page
from lebert.inference_lebert import Tagger

# Gradio also has routes that accept uploads, serve files and fetch URLs, and no setting disables them.
PAGE_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|(assets|static|svelte)/.+|gradio_api/(info|app_id|queue/(join|data)))"
)
# Gradio's page has inline scripts, and compiles its templates in the browser.
CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def build_app(tagger: Tagger, model_name: str) -> FastAPI:
    """Return the ASGI app. Gradio is mounted, because its `launch` creates a public link in hosted notebooks."""
    app = FastAPI(openapi_url=None)
    app.middleware("http")(_restrict_routes)
    # Prevents DNS rebinding.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    theme = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    return gr.mount_gradio_app(
        app,
        build_page(tagger, model_name),
        "/",
        theme=theme.set(block_info_text_color="*neutral_500", block_title_text_color="*body_text_color"),
        css=files(__package__).joinpath("page.css").read_text(encoding="utf-8"),
        footer_links=[],
        run_history=False,
        show_error=False,
        ssr_mode=False,
    )


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener` until SIGINT or SIGTERM."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])


async def _restrict_routes(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request) if PAGE_ROUTES.fullmatch(request.scope["path"]) else Response(status_code=404)
    response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
    return response
