"""Baseline crawlers to compare with faviconcrawl."""
