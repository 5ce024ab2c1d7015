# Needs GitHub Pages to be set to deploy from Actions.
name: Manual
on:
  push:
    branches: [main]
permissions:
  contents: read
concurrency: pages
jobs:
  publish:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Point links to source files at the repository
        run: sed -i "s|](\.\./|]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_SHA/|g" docs/*.md
      - run: pip install -r .ci/tools.txt && zensical build --strict
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v4
