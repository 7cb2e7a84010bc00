"""What a scheduler does about slow links and untrusted places. It plugs into a network's engines."""
