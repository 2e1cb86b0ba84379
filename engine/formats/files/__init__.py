"""What every format needs of the disk: lazy weights, safe replacement and change detection."""
