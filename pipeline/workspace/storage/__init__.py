"""Files and their digests, and the local mirror through which object stores are used."""
