"""`din bench cascade`: quality against the share of requests that is passed on."""
