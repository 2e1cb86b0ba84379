"""The kinds of file that dialogs offer and drops accept."""

MODEL_SUFFIXES = (".onnx", ".xml", ".tza")
MODEL_FILES = "Models (*.onnx *.xml *.tza *.ONNX *.XML *.TZA);;All files (*)"
FEED_FILES = (
    "Feeds (*.npy *.npz *.pb *.wav *.png *.jpg *.jpeg *.bmp *.tif *.tiff *.webp);;All files (*)"
)
