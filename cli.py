"""Runs the ``kgrec`` program from a checkout: ``python cli.py --help``."""

from kgrec_dpao.commands.main import main

if __name__ == "__main__":
    main()
