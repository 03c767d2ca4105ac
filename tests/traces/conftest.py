import pytest

from jaxmodel.traces import rows, sorting, streams


@pytest.fixture
def tiny_buffers(monkeypatch):
    """So that a small trace crosses every seam that a huge one does."""
    monkeypatch.setattr(streams, "BUFFER_BYTES", 900)
    monkeypatch.setattr(streams, "PART_BYTES", 200)
    monkeypatch.setattr(rows, "CHUNK_WEIGHT", 40)
    monkeypatch.setattr(sorting, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(sorting, "SAMPLE_WEIGHT", 8)
    monkeypatch.setattr(sorting, "SAMPLES_AT_ONCE", 3)
