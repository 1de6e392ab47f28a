title: Normalizing flows
author: The nflib authors
copyright: "2027"
only_build_toc_files: true

execute:
  execute_notebooks: cache
  timeout: 600
  stderr_output: error  # a warning in a chapter fails the build

parse:
  myst_enable_extensions: [amsmath, dollarmath]

latex:
  latex_engine: xelatex
  use_jupyterbook_latex: false  # its class needs the very large texlive-fonts-extra
  latex_documents:
    targetname: notes.tex

launch_buttons:
  notebook_interface: jupyterlab
  binderhub_url: ""
  colab_url: ""

sphinx:
  config:
    # Jupyter Book's own list, less sphinx_thebe, whose script raises an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinx.ext.autodoc
      - sphinx.ext.viewcode
      - sphinx-mathjax-offline
    html_theme_options:
      navbar_persistent: []  # or a second search box appears above the page
    autodoc_member_order: bysource
    autodoc_typehints: none
    myst_heading_anchors: 3
    myst_dmath_double_inline: true
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    nb_merge_streams: true
    nb_code_prompt_show: "Show code"
    nb_code_prompt_hide: "Hide code"
    # For `make pdf`.
    latex_toplevel_sectioning: part
    latex_domain_indices: false
    latex_show_urls: footnote
    latex_table_style: [booktabs]
    latex_elements:
      papersize: a4paper
      extraclassoptions: openany,oneside
      makeindex: ""
      printindex: ""
      fncychap: ""
      sphinxsetup: >-
        hmargin=2.7cm, pre_border-width=0pt, pre_border-radius=0pt,
        VerbatimColor={gray}{1}, verbatimhintsturnover=false,
        TitleColor={rgb}{0.12,0.31,0.47}, noteBgColor={gray}{1}
      fontpkg: |
        \defaultfontfeatures[\rmfamily,\sffamily]{Ligatures=TeX, Extension=.otf,
          UprightFont=*-regular, ItalicFont=*-italic, BoldFont=*-bold, BoldItalicFont=*-bolditalic}
        \setmainfont{texgyrepagella}
        \setsansfont{texgyreheros}
        \setmonofont{DejaVuSansMono}[Scale=0.88, Extension=.ttf,
          ItalicFont=*-Oblique, BoldFont=*-Bold, BoldItalicFont=*-BoldOblique]
      fvset: \fvset{fontsize=\small}
      preamble: |
        \usepackage{unicode-math}
        \setmathfont{texgyrepagella-math.otf}
        \newenvironment{sphinxclasscell_input}{\sphinxsetup{VerbatimColor={gray}{0.95}}}{}
        \setcounter{secnumdepth}{-2}  % the titles carry their own numbers
        \AtBeginDocument{\setcounter{tocdepth}{1}}
        \setlength{\headheight}{14pt}
        \AtBeginDocument{\renewcommand{\sectionmark}[1]{}\renewcommand{\chaptermark}[1]{\markright{#1}}}
        \AtBeginEnvironment{sphinxadmonition}{\par\Needspace{7\baselineskip}}  % a label stays with its text
        % Tables: ragged right, airy, no extra line in an empty cell, and long names may break.
        \newcolumntype{T}{L}
        \AtBeginDocument{\setlength{\tymin}{5em}}
        \AtBeginEnvironment{savenotes}{\renewcommand{\arraystretch}{1.3}\let\sphinxAtStartPar\empty}
        \AtBeginEnvironment{tabulary}{\renewcommand{\_}{\textunderscore\allowbreak}}
