"""The operators of OpenVINO IR. Each module declares one family, for both generations."""
