"""Views of the loss surface: contour map, 3D mesh, penalty ball and optimizer trajectories."""
