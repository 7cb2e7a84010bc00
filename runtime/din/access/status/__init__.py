"""/admin/status: the snapshot that `din status` and the page show."""
