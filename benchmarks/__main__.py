"""`make bench`: each speed beside its peer, in one run."""

from benchmarks import intake

if __name__ == "__main__":
    intake.main([])
    print()
    from benchmarks import scoring

    scoring.main()
