"""`python -m ctxbudget`."""

from ctxbudget.cli import main

raise SystemExit(main())
