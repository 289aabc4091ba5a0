"""Tests of the scripts in contrib/."""
