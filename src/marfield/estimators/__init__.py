"""Whole jobs done with tree models: flow, roughness, groundwater, textures and denoising."""
