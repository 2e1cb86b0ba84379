"""Operations that OpenVINO and Open Image Denoise have and ONNX lacks, mostly made of others."""
