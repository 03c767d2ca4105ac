"""The equations of GCoM and PPT-GPU, on our profile. See docs/published-models.md."""
