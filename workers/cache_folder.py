"""Where clspool keeps what it can work out again: passed tests, compiled programs and tuning."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("clspool")
