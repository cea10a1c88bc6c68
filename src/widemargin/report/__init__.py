"""Telling people about a model: its wording, and the HTML page that `page` renders."""
