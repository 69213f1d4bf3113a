"""Pure tensor functions: scaling, landmarks, affinities, Laplacians and their eigenvectors."""
