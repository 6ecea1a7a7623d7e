"""Pictures of the window: copied views, recorded animations and lesson handouts."""
