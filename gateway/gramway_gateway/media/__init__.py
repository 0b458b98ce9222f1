"""Turn the images and PDFs that a request attaches into pictures and text for a job.

An API puts an `Attachment` into a turn with `with_parts` (attachment.py). When the job is
started, a `Reader` (reader.py) gets each file's bytes (sources.py, fetching.py) and has a child
process decode them (decoders.py, which runs decoding.py, images.py, pdfs.py and scans.py).

The children import this file, so it imports nothing.
"""
