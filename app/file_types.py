"""The kinds of file that dialogs offer and drops accept."""

from opscope.engine.formats.registry import model_suffixes

_PATTERNS = " ".join(f"*{suffix}" for suffix in model_suffixes())
MODEL_FILES = f"Models ({_PATTERNS} {_PATTERNS.upper()});;All files (*)"
FEED_FILES = (
    "Feeds (*.npy *.npz *.pb *.wav *.png *.jpg *.jpeg *.bmp *.tif *.tiff *.webp);;All files (*)"
)
