"""The frame of the window: menus, toolbar, docks, status bar and welcome page."""
