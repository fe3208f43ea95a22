"""From input files to split examples, whatever the files hold."""
