"""JavaScript's packages: npm, Yarn and pnpm."""
