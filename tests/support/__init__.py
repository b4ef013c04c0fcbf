"""Local servers, image builders and command runners for the tests and the demo."""
