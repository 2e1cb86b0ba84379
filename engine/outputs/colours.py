"""The colours that the window and drawn pictures share. The window imports this as it starts."""

# From low to high, for the elements of a tensor.
SEQUENTIAL_RAMP = (
    "#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30",
    "#fde725",
)  # fmt: skip
ELEMENT_COLOURS = {"NaN": "#ff22cc", "+Inf": "#ff9500", "-Inf": "#00ffd0", "padding": "#8b9099"}
# By class, for boxes on a photograph.
BOX_COLOURS = ("#3ddc84", "#ffd23f", "#4cc9f0", "#ff8fab", "#ff9f45", "#c7a2ff", "#b5e61d")
ON_BOX = "#10141a"
