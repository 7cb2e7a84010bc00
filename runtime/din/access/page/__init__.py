"""The page at `/`. Its files are served as they are written."""
