import sys

from opdoctor.app.cli import main

sys.exit(main())
