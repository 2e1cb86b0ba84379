"""What every format needs of the disk: mapped weights, safe replacement and change detection."""
