"""Read, propose, train finalists, choose, export, report."""
