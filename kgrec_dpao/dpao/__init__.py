"""DPAO (Jung, Kim and Park, WWW 2023): two Q-networks choose a depth for each user and item."""
