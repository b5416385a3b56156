"""Ready-made hosts and observers. Import the module that you need."""
