"""FODs of the full scan from an undersampled one."""
