"""`python -m edgepose`."""

from edgepose.cli.main import main

if __name__ == "__main__":
    main()
