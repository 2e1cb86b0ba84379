"""OpenVINO IR: an .xml of layers and edges beside a .bin of weights, versions 2 to 11."""
