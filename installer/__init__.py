"""Install Gramway into the virtual environment that runs this. The Makefile calls it.

It uses only the standard library, since it runs before anything else is installed.
"""
