"""The built-in handlers for images."""

from mserve_handlers.extras import require

require("PIL", "vision")
